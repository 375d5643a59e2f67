"""Rewrite a list of plain images as each vendor would have exported them."""

import copy
from itertools import groupby

import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset


def set_elements(image, **values):
    """Replace elements, which images share; None removes one."""
    for keyword, value in values.items():
        image.pop(keyword, None)
        if value is not None:
            setattr(image, keyword, value)
    return image


def create_uid(*parts):
    return uid.generate_uid(entropy_srcs=[repr(parts)])


def copy_instance(image, key, **values):
    duplicate = Dataset(dict(image.items()))
    duplicate.file_meta = copy.deepcopy(image.file_meta)
    return set_elements(duplicate, SOPInstanceUID=create_uid(image.SOPInstanceUID, key), **values)


def get_acquisition_time_s(image):
    text = image.AcquisitionTime
    return 3600 * int(text[:2]) + 60 * int(text[2:4]) + float(text[4:])


def format_time(time_s):
    minutes, seconds = divmod(time_s % 86_400, 60)
    return f"{int(minutes // 60):02}{int(minutes % 60):02}{seconds:09.6f}"


def group_by_series(images):
    """Each series, as its frames' lists of slices."""
    for _, members in groupby(images, lambda image: image.SeriesNumber):
        yield [list(frame) for _, frame in groupby(members, get_acquisition_time_s)]


def scale_pixels(image, factor):
    image.add_new("PixelData", "OW", (np.frombuffer(image.PixelData, "<u2") * factor).round().astype("<u2").tobytes())


def convert_to_siemens(images):
    """Each slice has a time of its own."""
    for frames in list(group_by_series(images)):
        for frame_index, frame in enumerate(frames):
            for slice_index, image in enumerate(frame):
                set_elements(
                    image,
                    Manufacturer="SIEMENS",
                    AcquisitionNumber=frame_index + 1,
                    AcquisitionTime=format_time(get_acquisition_time_s(image) + 0.05 * slice_index),
                )
    return images


def convert_to_siemens_series_per_frame(images):
    for frames in list(group_by_series(images)):
        for frame_index, frame in enumerate(frames if len(frames) > 1 else []):
            for slice_index, image in enumerate(frame):
                set_elements(
                    image,
                    SeriesNumber=6001 + frame_index,
                    SeriesInstanceUID=create_uid("frame", frame_index),
                    InstanceNumber=slice_index + 1,
                )
                set_elements(
                    image,
                    Manufacturer="Siemens Healthineers",
                    ImageType=["ORIGINAL", "PRIMARY", "T1", "NONE", "MFSPLIT"],
                )
    return images


def convert_to_ge(images):
    """AcquisitionTime stands still, and the first frame has no TriggerTime."""
    for frames in list(group_by_series(images)):
        start = get_acquisition_time_s(frames[0][0])
        for image in (image for frame in frames for image in frame):
            set_elements(
                image,
                TriggerTime=round(1000 * (get_acquisition_time_s(image) - start)) or None,
                AcquisitionTime=format_time(start),
            )
            set_elements(image, Manufacturer="GE MEDICAL SYSTEMS", ImageType=["ORIGINAL", "PRIMARY", "OTHER"])
            image.private_block(0x43, "GEMS_PARM_01", create=True).add_new(0x2F, "SS", 0)
    return images


def convert_to_philips(images, real_world_mapping=False):
    """Each series has a scale slope of its own, and InstanceNumber runs through time first."""
    for frames in list(group_by_series(images)):
        for frame_index, frame in enumerate(frames):
            for slice_index, image in enumerate(frame):
                scale = 2 + image.SeriesNumber % 3
                scale_pixels(image, scale)
                set_elements(image, Manufacturer="Philips", RescaleSlope=1.3 + image.SeriesNumber, RescaleIntercept=0)
                set_elements(
                    image,
                    InstanceNumber=slice_index * len(frames) + frame_index + 1,
                    TemporalPositionIdentifier=frame_index + 1,
                )
                image.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(0x0E, "FL", float(scale))
                if real_world_mapping:
                    image.RealWorldValueMappingSequence = [
                        set_elements(Dataset(), RealWorldValueSlope=7.0, RealWorldValueIntercept=0.0)
                    ]
    return images


def create_enhanced_instance(images, key):
    """One multi-frame file, with a slope for each frame."""
    first = images[0]
    instance = copy_instance(first, key, SOPClassUID=uid.EnhancedMRImageStorage, NumberOfFrames=len(images))

    def create_group(source, *keywords, **values):
        return [set_elements(Dataset(), **{keyword: source.get(keyword) for keyword in keywords}, **values)]

    shared = set_elements(
        Dataset(),
        MRTimingAndRelatedParametersSequence=create_group(first, "RepetitionTime", "FlipAngle"),
        MREchoSequence=create_group(first, EffectiveEchoTime=float(first.EchoTime)),
        MRModifierSequence=create_group(first, InversionTimes=first.InversionTime and float(first.InversionTime)),
        PixelMeasuresSequence=create_group(first, "PixelSpacing", "SliceThickness"),
        PlaneOrientationSequence=create_group(first, "ImageOrientationPatient"),
    )
    frames = []
    for index, image in enumerate(images):
        factor = 1 + index % 2
        scale_pixels(image, factor)
        frame = set_elements(
            Dataset(),
            PlanePositionSequence=create_group(image, "ImagePositionPatient"),
            FrameContentSequence=create_group(
                image,
                FrameAcquisitionDateTime=image.StudyDate + image.AcquisitionTime,
                TemporalPositionIndex=image.get("TemporalPositionIdentifier"),
            ),
            PixelValueTransformationSequence=create_group(
                image, RescaleSlope=image.get("RescaleSlope", 1) / factor, RescaleIntercept=0
            ),
            MRImageFrameTypeSequence=create_group(image, ComplexImageComponent="MAGNITUDE"),
        )
        if 0x2005100E in image:
            private = Dataset()
            private.private_block(0x2005, "Philips MR Imaging DD 001", create=True).add_new(
                0x0E, "FL", image[0x2005100E].value * factor
            )
            frame.private_block(0x2005, "Philips MR Imaging DD 005", create=True).add_new(0x0F, "SQ", [private])
        frames.append(frame)
    moved_keywords = (
        "RepetitionTime",
        "FlipAngle",
        "EchoTime",
        "InversionTime",
        "PixelSpacing",
        "SliceThickness",
        "RescaleSlope",
    )
    set_elements(
        instance,
        **dict.fromkeys(
            (*moved_keywords, "ImageOrientationPatient", "ImagePositionPatient", "AcquisitionTime", "ScanningSequence")
        ),
    )
    set_elements(
        instance,
        TemporalPositionIdentifier=None,
        EchoPulseSequence="SPIN" if first.ScanningSequence == "SE" else "GRADIENT",
    )
    instance.remove_private_tags()
    instance.add_new("PixelData", "OW", b"".join(image.PixelData for image in images))
    return set_elements(instance, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)


def convert_to_siemens_enhanced(images):
    frames = [frame for frames in group_by_series(images) for frame in frames]
    return [
        set_elements(create_enhanced_instance(frame, index), Manufacturer="Siemens Healthineers")
        for index, frame in enumerate(frames)
    ]


def convert_to_philips_enhanced(images):
    groups = [
        sorted((image for frame in frames for image in frame), key=lambda image: image.InstanceNumber)
        for frames in group_by_series(convert_to_philips(images))
    ]
    return [create_enhanced_instance(group, index) for index, group in enumerate(groups)]


def convert_to_canon(images):
    """Enhanced, with a temporal position of 1 throughout."""
    groups = [
        [set_elements(image, TemporalPositionIdentifier=1) for frame in frames for image in frame]
        for frames in group_by_series(images)
    ]
    return [
        set_elements(create_enhanced_instance(group, index), Manufacturer="CANON_MEC")
        for index, group in enumerate(groups)
    ]


def convert_to_uih(images):
    for image in images:
        set_elements(image, Manufacturer="UIH").file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    return images


def round_positions(images):
    """Round ImagePositionPatient to 0.01 mm, which makes Slicer add an acquisition transform."""
    return [
        set_elements(image, ImagePositionPatient=np.round(image.ImagePositionPatient, 2).tolist()) for image in images
    ]


VENDOR_STYLES = [
    convert_to_siemens,
    convert_to_siemens_series_per_frame,
    convert_to_siemens_enhanced,
    convert_to_ge,
    convert_to_philips,
    convert_to_philips_enhanced,
    convert_to_canon,
    convert_to_uih,
]
