# What the buckets have in common.

locals {
  buckets = merge(
    { archive = aws_s3_bucket.archive.id, logs = aws_s3_bucket.logs.id },
    { for bucket in aws_s3_bucket.content : "content" => bucket.id },
  )

  only_tls = {
    Sid       = "OnlyTls"
    Effect    = "Deny"
    Principal = "*"
    Action    = ["s3:*"]
    Condition = { Bool = { "aws:SecureTransport" = "false" } }
  }
}

resource "aws_s3_bucket_versioning" "both" {
  for_each = local.buckets
  bucket   = each.value

  versioning_configuration {
    status = "Enabled"
  }
}

resource "aws_s3_bucket_public_access_block" "both" {
  for_each                = local.buckets
  bucket                  = each.value
  block_public_acls       = true
  block_public_policy     = true
  ignore_public_acls      = true
  restrict_public_buckets = true
}
