"""The real diffusers pipelines, with tiny random weights, saved to folders."""

import shutil

import pytest

SCHEDULER = {"prediction_type": "v_prediction", "timestep_spacing": "trailing", "rescale_betas_zero_snr": True}


def cogvideox_parts(rotary=False):
    import torch
    from diffusers import AutoencoderKLCogVideoX, CogVideoXTransformer3DModel
    from transformers import T5Config, T5EncoderModel

    torch.manual_seed(0)
    sizes = {"sample_height": 4, "sample_width": 6, "sample_frames": 9, "in_channels": 4, "out_channels": 4}
    transformer = CogVideoXTransformer3DModel(
        2, 16, num_layers=2, text_embed_dim=32, time_embed_dim=8, use_rotary_positional_embeddings=rotary, **sizes
    )
    vae = AutoencoderKLCogVideoX(block_out_channels=(8,) * 4, latent_channels=4, layers_per_block=1, norm_num_groups=2)
    t5 = T5EncoderModel(T5Config(d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2))
    return {"transformer": transformer.eval(), "vae": vae.eval(), "text_encoder": t5.eval()}


def save_cogvideox(folder, rotary=False):
    from diffusers import CogVideoXDDIMScheduler, CogVideoXPipeline
    from huggingface_hub import hf_hub_download

    scheduler = CogVideoXDDIMScheduler(**SCHEDULER, clip_sample=False)
    tokenizer = _t5_tokenizer()
    CogVideoXPipeline(tokenizer=tokenizer, scheduler=scheduler, **cogvideox_parts(rotary)).save_pretrained(folder)
    # As in the published models, the tokenizer has only SentencePiece's file.
    (folder / "tokenizer/tokenizer.json").unlink()
    shutil.copy(hf_hub_download("google-t5/t5-small", "spiece.model"), folder / "tokenizer")
    return folder


@pytest.fixture(scope="session")
def cogvideox(tmp_path_factory):
    return save_cogvideox(tmp_path_factory.mktemp("cogvideox"))


@pytest.fixture(scope="session")
def adapter(tmp_path_factory):
    from diffusers import CogVideoXPipeline
    from peft import LoraConfig, get_peft_model_state_dict

    transformer, folder = cogvideox_parts()["transformer"], tmp_path_factory.mktemp("adapter")
    transformer.add_adapter(LoraConfig(r=2, target_modules=["to_q", "to_v"], init_lora_weights=False))
    CogVideoXPipeline.save_lora_weights(folder, get_peft_model_state_dict(transformer))
    return folder


@pytest.fixture(scope="session")
def rendered(cogvideox, adapter):
    """Overrides that render with the tiny CogVideoX."""
    return [
        "prior.source=cogvideox",
        f"prior.model={cogvideox}",
        f"prior.adapter={adapter}",
        "prior.steps=2",
        "run.device=cpu",
    ]


@pytest.fixture(scope="session")
def stills(tmp_path_factory):
    """Overrides that name a tiny SDXL and a tiny Stable Video Diffusion."""
    import diffusers as d
    import torch
    import transformers as t

    torch.manual_seed(0)
    image, video = tmp_path_factory.mktemp("image"), tmp_path_factory.mktemp("svd")
    blocks = {"block_out_channels": (32, 32), "layers_per_block": 1}
    small = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    coder = {"down_block_types": ("DownEncoderBlock2D",) * 2, **blocks}
    tokenizer = t.CLIPTokenizer.from_pretrained("timm/vit_base_patch32_clip_224.openai")
    d.StableDiffusionXLPipeline(
        d.AutoencoderKL(up_block_types=("UpDecoderBlock2D",) * 2, **coder),
        t.CLIPTextModel(t.CLIPTextConfig(**small)),
        t.CLIPTextModelWithProjection(t.CLIPTextConfig(projection_dim=32, **small)),
        tokenizer,
        tokenizer,
        d.UNet2DConditionModel(
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=64,
            addition_embed_type="text_time",
            addition_time_embed_dim=8,
            projection_class_embeddings_input_dim=80,
            **blocks,
        ),
        d.DDIMScheduler(steps_offset=1, clip_sample=False),
    ).save_pretrained(image)
    d.StableVideoDiffusionPipeline(
        d.AutoencoderKLTemporalDecoder(**coder),
        t.CLIPVisionModelWithProjection(t.CLIPVisionConfig(projection_dim=32, **small)),
        d.UNetSpatioTemporalConditionModel(
            down_block_types=("DownBlockSpatioTemporal", "CrossAttnDownBlockSpatioTemporal"),
            up_block_types=("CrossAttnUpBlockSpatioTemporal", "UpBlockSpatioTemporal"),
            cross_attention_dim=32,
            num_attention_heads=2,
            addition_time_embed_dim=8,
            projection_class_embeddings_input_dim=24,
            num_frames=3,
            **blocks,
        ),
        d.EulerDiscreteScheduler(prediction_type="v_prediction"),
        t.CLIPImageProcessor(),
    ).save_pretrained(video)
    return [f"prior.image_model={image}", f"prior.svd_model={video}", "prior.height=32", "prior.width=48"]


def _t5_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-t5/t5-small")


@pytest.fixture(scope="session")
def wan(tmp_path_factory):
    import diffusers as d
    import torch
    import transformers as t

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("wan")
    d.WanPipeline(
        tokenizer=_t5_tokenizer(),
        text_encoder=t.UMT5EncoderModel(
            t.UMT5Config(vocab_size=32128, d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)
        ),
        vae=d.AutoencoderKLWan(base_dim=4, z_dim=16, dim_mult=[1, 1, 1, 1], num_res_blocks=1),
        transformer=d.WanTransformer3DModel(
            num_attention_heads=2, attention_head_dim=12, text_dim=16, ffn_dim=32, num_layers=1, rope_max_seq_len=32
        ),
        scheduler=d.UniPCMultistepScheduler(prediction_type="flow_prediction", use_flow_sigmas=True, flow_shift=3.0),
    ).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def ltx(tmp_path_factory):
    import diffusers as d
    import torch
    import transformers as t

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("ltx")
    channels = {"block_out_channels": (8,) * 4, "decoder_block_out_channels": (8,) * 4}
    layers = {"layers_per_block": (1,) * 5, "decoder_layers_per_block": (1,) * 5}
    sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "cross_attention_dim": 32, "caption_channels": 16}
    d.LTXPipeline(
        tokenizer=_t5_tokenizer(),
        text_encoder=t.T5EncoderModel(t.T5Config(d_model=16, d_kv=8, d_ff=16, num_layers=1, num_heads=2)),
        vae=d.AutoencoderKLLTXVideo(latent_channels=8, **channels, **layers),
        transformer=d.LTXVideoTransformer3DModel(in_channels=8, out_channels=8, num_layers=1, **sizes),
        scheduler=d.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True),
    ).save_pretrained(folder)
    return folder
