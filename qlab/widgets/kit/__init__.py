"""What all views share: the base class, its controls and its scene."""
