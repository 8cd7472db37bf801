"""`qlab.diff`: where another runtime's integers first differ from qlab's."""
