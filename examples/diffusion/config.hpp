#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

/// One resolution of a network.
struct Level {
  std::int64_t channels = 0;
  std::int64_t heads = 0;     ///< Of the UNet's transformers,
  bool attends_down = false;  ///< if it has any on the way down,
  bool attends_up = false;    ///< and on the way up.
};

/// What a diffusers config.json says of either network.
struct Config {
  std::vector<Level> levels;  ///< The finest first.
  std::int64_t in_channels = 0;
  std::int64_t out_channels = 0;
  std::int64_t blocks = 0;  ///< In a level on the way down. The way up has one more.
  std::int64_t groups = 0;
  double norm_eps = 0;
  double latent_scale = 1;      ///< The VAE's.
  std::int64_t text_width = 0;  ///< The UNet's.
};

/// With an empty path, Stable Diffusion 1.5's.
Config read_vae_config(const std::filesystem::path& file);
Config read_unet_config(const std::filesystem::path& file);
