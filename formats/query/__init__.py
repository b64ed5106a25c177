"""An open trace, and questions about its windows, slices and links."""
