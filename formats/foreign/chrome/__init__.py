"""Chrome's Trace Event JSON."""
