import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from livetrack.acquire.files.stills import (
    BATCH_METADATA_FILE_NAME,
    find_images,
    read_still_image,
    read_still_images,
)
from livetrack.errors import InputError

GREY = np.random.default_rng(0).integers(0, 256, (24, 40), np.uint8)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_read_still_image_returns_same_grey_for_any_mode(tmp_path, mode):
    Image.fromarray(GREY).convert(mode).save(path := tmp_path / "é =1.PNG", dpi=(9000, 9000))
    image = read_still_image(path)
    assert (image.pixels == GREY).all()
    assert (image.colour, image.um_per_px, image.frame, image.t_s) == (None, None, None, None)


@pytest.mark.parametrize("name", ["deep.png", "deep.tif"])
def test_read_still_image_preserves_16_bits_and_scales_display(tmp_path, name):
    Image.fromarray(pixels := GREY * np.uint16(16)).save(tmp_path / name)
    image = read_still_image(tmp_path / name)
    assert (image.pixels == pixels).all()
    assert (image.to_rgb() == GREY[..., None]).all()


@pytest.mark.parametrize("name", ["colour.bmp", "colour.tif"])
def test_read_still_image_preserves_colour(tmp_path, name):
    Image.fromarray(colour := np.dstack([GREY, GREY // 2, 0 * GREY])).save(tmp_path / name)
    assert (read_still_image(tmp_path / name).to_rgb() == colour).all()


def test_read_still_image_applies_tiff_palette(tmp_path):
    palette_image = Image.fromarray(GREY).convert("RGB").quantize(256)
    palette_image.save(tmp_path / "palette.tif")
    assert (
        read_still_image(tmp_path / "palette.tif").pixels == np.array(palette_image.convert("L"))
    ).all()


@pytest.mark.parametrize(("name", "options"), [("phone.jpg", {"quality": 100}), ("scan.tif", {})])
def test_read_still_image_applies_exif_orientation(tmp_path, name, options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(GREY)).save(tmp_path / name, exif=exif, **options)
    assert read_still_image(tmp_path / name).pixels == pytest.approx(GREY.astype(int), abs=2)


def test_read_still_images_uses_stack_calibration_unless_overridden(tmp_path):
    metadata = {"axes": "TYX", "unit": "um", "finterval": 600}
    path = tmp_path / "lapse.tif"
    tifffile.imwrite(path, np.array([GREY] * 3), imagej=True, resolution=(4, 4), metadata=metadata)
    values = [(image.frame, image.t_s, image.um_per_px) for image in read_still_images(path)]
    assert values == [(0, 0, 0.25), (1, pytest.approx(600), 0.25), (2, pytest.approx(1200), 0.25)]
    assert next(read_still_images(path, 0.5)).um_per_px == 0.5
    with pytest.raises(InputError, match="several images"):
        read_still_image(path)


def test_find_images_lists_only_images_in_natural_order(tmp_path):
    expected_names = ["2.JPG", "10.png", "day 5/a.tif"]
    ignored_names = [
        "._2.JPG",
        "Thumbs.db",
        "__MACOSX/b.png",
        f"old/{BATCH_METADATA_FILE_NAME}",
        "old/2_te.png",
    ]
    for name in expected_names + ignored_names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert find_images([tmp_path, tmp_path / "10.png"]) == [
        tmp_path / name for name in expected_names
    ]
    with pytest.raises(InputError, match="Cannot read"):
        find_images([tmp_path / "missing.png"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="holds no images"):
        find_images([tmp_path / "empty"])
