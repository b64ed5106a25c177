"""What all three servers share: tokens, refusals and listening."""
