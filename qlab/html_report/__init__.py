"""`qlab.report`: one self-contained HTML page about a model, to send to a colleague."""
