"""Makes S3 clients cheap: each new boto3 session would list and parse the same megabytes of JSON again."""

from functools import cache

import boto3
import botocore.session


@cache
def read_boto_models_once():
    """Give all later sessions of this process one loader, which remembers what it has read."""
    loader = botocore.session.create_loader()
    botocore.session.create_loader = lambda search_path=None: loader
    boto3.Session().client("s3", "us-east-1", aws_access_key_id="unused", aws_secret_access_key="unused")
