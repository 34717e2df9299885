"""Tiny networks of transformers on random weights, saved as checkpoints."""

import torch
import transformers


def rt_detr(folder, labels):
    """Sigmoid scores, a fixed input size and no normalization."""
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16, 24, 32], depths=[1] * 4, out_indices=[2, 3, 4]
    )
    config = transformers.RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[16, 24, 32],
        encoder_hidden_dim=32,
        encoder_ffn_dim=32,
        d_model=32,
        decoder_in_channels=[32] * 3,
        decoder_ffn_dim=32,
        decoder_layers=1,
        num_queries=10,
        id2label=dict(enumerate(labels)),
    )
    processor = transformers.RTDetrImageProcessor(size={"height": 96, "width": 128})
    return _saved(folder, _random(transformers.RTDetrForObjectDetection, config), processor)


def detr(folder, labels, backbone=None):
    """A softmax, with a last output for no object."""
    backbone = backbone or transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[4]
    )
    sizes = {
        f"{part}_{name}": n for part in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 32))
    }
    config = transformers.DetrConfig(
        backbone_config=backbone, d_model=32, num_queries=10, id2label=dict(enumerate(labels)), **sizes
    )
    processor = transformers.DetrImageProcessor(size={"height": 96, "width": 128})
    return _saved(folder, _random(transformers.DetrForObjectDetection, config), processor)


def mask2former(folder, labels):
    """An instance segmenter that gives no boxes."""
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    widths = "feature_size", "mask_feature_size", "hidden_dim", "encoder_feedforward_dim", "dim_feedforward"
    config = transformers.Mask2FormerConfig(
        backbone_config=backbone,
        encoder_layers=1,
        decoder_layers=2,
        num_attention_heads=2,
        num_queries=6,
        id2label=dict(enumerate(labels)),
        **dict.fromkeys(widths, 32),
    )
    processor = transformers.Mask2FormerImageProcessor(size={"height": 96, "width": 128})
    return _saved(folder, _random(transformers.Mask2FormerForUniversalSegmentation, config), processor)


def rf_detr_segmenter(folder, labels):
    """An instance segmenter with sigmoid scores."""
    backbone = transformers.RfDetrDinov2Config(
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        image_size=96,
        patch_size=12,
        num_windows=2,
        out_indices=[1, 2],
    )
    config = transformers.RfDetrConfig(
        backbone_config=backbone,
        d_model=32,
        decoder_ffn_dim=32,
        intermediate_size=32,
        decoder_layers=1,
        decoder_self_attention_heads=2,
        decoder_cross_attention_heads=2,
        num_queries=6,
        group_detr=1,
        id2label=dict(enumerate(labels)),
    )
    model = _random(transformers.RfDetrForInstanceSegmentation, config)
    torch.nn.init.ones_(model.model.class_embed.bias)  # every query is an object
    return _saved(folder, model, transformers.RfDetrImageProcessor(size={"height": 96, "width": 96}))


def dinov2(folder):
    config = transformers.Dinov2Config(
        hidden_size=32, num_hidden_layers=3, num_attention_heads=2, image_size=112
    )
    return _saved(folder, _random(transformers.Dinov2Model, config), transformers.BitImageProcessor())


def _random(kind, config):
    torch.manual_seed(0)
    model = kind(config)
    for module in model.modules():  # as initialized, it answers the same to every image
        if isinstance(module, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(module.weight)
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.LayerNorm):
            torch.nn.init.ones_(module.weight)
    return model


def _saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def sam2(folder, **changes):
    """SAM 2.1 with its video memory, 128 channels wide, so that a pointer spans two memory tokens of 64."""
    hiera = transformers.Sam2HieraDetConfig(
        hidden_size=8,
        blocks_per_stage=[1] * 4,
        embed_dim_per_stage=[8, 16, 24, 32],
        num_attention_heads_per_stage=[1, 2, 2, 2],
        global_attention_blocks=[],
        mlp_ratio=1.0,
    )
    vision = transformers.Sam2VisionConfig(
        backbone_config=hiera, backbone_channel_list=[32, 24, 16, 8], fpn_hidden_size=128
    )
    widths = "memory_attention_hidden_size", "memory_attention_feed_forward_hidden_size"
    widths += "memory_encoder_hidden_size", "mask_downsampler_embed_dim"
    widths += "memory_fuser_embed_dim", "memory_fuser_intermediate_dim"
    config = transformers.Sam2VideoConfig(
        vision_config=vision,
        prompt_encoder_config={"hidden_size": 128},
        mask_decoder_config={"hidden_size": 128, "mlp_dim": 32, "iou_head_hidden_dim": 32},
        memory_attention_num_layers=1,
        memory_fuser_num_layers=1,
        mask_downsampler_kernel_size=1,
        mask_downsampler_padding=0,
        **dict.fromkeys(widths, 128),
        **changes,
    )
    model = _random(transformers.Sam2VideoModel, config)
    torch.nn.init.ones_(model.mask_decoder.pred_obj_score_head.proj_out.bias)  # objects are always in view
    return _saved(folder, model, transformers.Sam2ImageProcessor())
