"""One module for each page. They read; `actions` changes things."""
