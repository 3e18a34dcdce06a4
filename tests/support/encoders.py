"""A tiny model for open_clip, with random weights."""

import json


def save_encoder(folder, seed=0, size=32, weights="open_clip_model.safetensors", **preprocess):
    import open_clip
    import safetensors.torch
    import torch

    vision = {"image_size": size, "layers": 1, "width": 64, "patch_size": 16}
    config = {"embed_dim": 16, "vision_cfg": vision, "text_cfg": {"width": 16, "heads": 2, "layers": 1}}
    torch.manual_seed(seed)
    folder.mkdir(parents=True)
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocess}))
    save = safetensors.torch.save_file if weights.endswith(".safetensors") else torch.save
    save(open_clip.CLIP(**config).state_dict(), folder / weights)
    return folder
