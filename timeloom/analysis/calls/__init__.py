"""How long do a function's calls take?"""
