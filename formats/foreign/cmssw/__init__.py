"""The log of CMSSW's cmsRun: its TimeReport, and the lines of the Timing and SimpleMemoryCheck services."""
