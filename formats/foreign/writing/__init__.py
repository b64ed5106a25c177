"""What the writers of other tools' formats share."""
