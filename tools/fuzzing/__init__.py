"""The parts of tools/fuzz_readers.py: sound files, ways to damage them, and what to do then."""
