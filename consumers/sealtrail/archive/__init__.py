"""Where sealed objects live: an S3 bucket, or a downloaded copy of one."""
