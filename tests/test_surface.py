"""The public interface is what docs/reference/surface.txt lists."""

from scripts import surface


def test_the_interface_is_the_listed_one():
    listed = surface.LISTING.read_text("utf-8").split("\n\n")
    assert surface.listing().split("\n\n") == listed, (
        "What is listed has been promised, and must keep working. "
        "To add to it, run: python -m scripts.surface"
    )
