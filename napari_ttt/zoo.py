"""The names of other tools' published models. Listing them needs neither torch nor the network."""

HUB_PREFIX = "hf-hub:"

WSINFER_OWNER = "kaczmarj"
WSINFER_MODELS = (
    "breast-tumor-resnet34.tcga-brca",
    "colorectal-resnet34.penn",
    "colorectal-tiatoolbox-resnet50.kather100k",
    "lung-tumor-resnet34.tcga-luad",
    "lymphnodes-tiatoolbox-resnet50.patchcamelyon",
    "pancancer-lymphocytes-inceptionv4.tcga",
    "pancreas-tumor-preactresnet34.tcga-paad",
    "prostate-tumor-resnet34.tcga-prad",
)

TIATOOLBOX_REPOSITORY = "TIACentre/TIAToolbox_pretrained_weights"
TIATOOLBOX_BACKBONES = (
    "alexnet",
    *(f"resnet{depth}" for depth in (18, 34, 50, 101)),
    "resnext50_32x4d",
    "resnext101_32x8d",
    "wide_resnet50_2",
    "wide_resnet101_2",
    *(f"densenet{depth}" for depth in (121, 161, 169, 201)),
    "mobilenet_v2",
    "mobilenet_v3_large",
    "mobilenet_v3_small",
    "googlenet",
)
TIATOOLBOX_MODELS = tuple(f"{name}-{data}" for data in ("kather100k", "pcam") for name in TIATOOLBOX_BACKBONES)
