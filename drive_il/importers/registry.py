"""The table of log formats."""

from drive_il.importers import (
    carla,
    deeppicar,
    donkey,
    id_table,
    jetracer,
    json_frames,
    named_images,
    ros,
    sullychen,
    table,
    udacity,
    video,
)

# In order of precedence: the first format that recognizes a log reads it.
FORMATS = {
    "donkey": donkey.FORMAT,
    "donkey-v1": donkey.V1_FORMAT,
    "ros": ros.FORMAT,
    "udacity": udacity.FORMAT,
    "sullychen": sullychen.FORMAT,
    "table": table.FORMAT,
    "table-ids": id_table.FORMAT,
    "video": video.FORMAT,
    "carla": carla.FORMAT,
    "json": json_frames.FORMAT,
    "jetracer": jetracer.FORMAT,
    "jetbot": jetracer.JETBOT_FORMAT,
    "deeppicar": deeppicar.FORMAT,
    "names": named_images.FORMAT,
}
