"""Where do threads and ranks lose time?"""
