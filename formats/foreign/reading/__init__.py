"""What the readers of other tools' formats share."""
