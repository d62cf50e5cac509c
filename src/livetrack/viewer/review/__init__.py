"""The page that replays and corrects a run, a sample or an analysed video."""
