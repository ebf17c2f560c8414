"""Whether Roost stays quick as its history and its fleet grow."""
