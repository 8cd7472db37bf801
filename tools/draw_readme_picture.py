"""Draw the README's picture, by running the README's own code.

The picture's words are stored in the file as its description, so a test can tell that they are
current without comparing pixels.

    python tools/draw_readme_picture.py
"""

from io import BytesIO
from pathlib import Path

from matplotlib.text import Text
from PIL import Image
from PIL.PngImagePlugin import PngInfo

CHECKOUT = Path(__file__).parent.parent
PICTURE = CHECKOUT / "docs" / "ranges.png"
MARK = "# the picture above"


def draw():
    """Run the README's code as far as the line that is marked, and give that line's figure."""
    code = (CHECKOUT / "README.md").read_text("utf-8").partition("```python\n")[2]
    before, _, marked_line = code[: code.index(MARK)].rpartition("\n")
    names = {}
    exec(before, names)
    return eval(marked_line, names)


def words_of(figure) -> str:
    """Give the title, and then all that is written in the rows."""
    names = figure.axes[0].get_yticklabels()
    return "\n".join(map(Text.get_text, [*figure.texts, *names, *figure.axes[1].texts]))


if __name__ == "__main__":
    figure, notes = draw(), PngInfo()
    notes.add_text("Description", words_of(figure))
    Image.open(BytesIO(figure._repr_png_())).save(PICTURE, pnginfo=notes, optimize=True)
