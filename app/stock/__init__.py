"""How many more of each plan could be sold: quotes, live stock, and the figures by plan."""
