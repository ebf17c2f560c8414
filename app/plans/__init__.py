"""Plans: the products that a shop sells, each with its size, locations and price."""
