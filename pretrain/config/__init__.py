"""Every setting with its checks, and the bundled presets."""
