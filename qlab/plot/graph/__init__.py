"""Drawing a graph as boxes and arrows.

cards.py says what is written for each node. panels.py places the cards, with the algorithm in
rows.py, and gives a `Drawing`. drawing.py turns that into SVG or pixels. diagrams.py calls them in
turn. repeats.py finds the blocks that a large graph repeats, which are drawn once.
"""
