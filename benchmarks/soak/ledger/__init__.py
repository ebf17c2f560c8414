"""The judge. It imports nothing of Roost's, and knows only what buyers and the panel know.

Its times are this machine's wall clock, which is also the database's.
"""
