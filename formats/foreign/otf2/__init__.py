"""OTF2 archives, as Score-P writes and Vampir reads them."""
