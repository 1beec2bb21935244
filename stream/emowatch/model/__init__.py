"""Model directories, and the engines that run them."""
