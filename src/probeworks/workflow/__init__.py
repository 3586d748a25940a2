"""Which jobs a study has, when each is out of date, and how one is run."""
