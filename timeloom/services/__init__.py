"""What serves or keeps many runs: the team server, its agents, uploads and the catalogue."""
