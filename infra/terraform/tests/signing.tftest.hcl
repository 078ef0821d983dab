mock_provider "aws" {
  mock_data "aws_partition" {
    defaults = { partition = "aws" }
  }
  mock_resource "aws_kms_key" {
    defaults = { arn = "arn:aws:kms:eu-west-1:111122223333:key/5678" }
  }
}

run "only_the_sealer_may_sign" {
  variables {
    bucket             = "example-audit"
    retain_days        = 1096
    create_signing_key = true
    trusted_principals = { sealer = ["ecs-tasks.amazonaws.com"], auditor = ["ecs-tasks.amazonaws.com"] }
  }

  assert {
    condition     = keys(aws_iam_role_policy.signing) == ["sealer"] && output.signing_key_uri == "awskms:///arn:aws:kms:eu-west-1:111122223333:key/5678"
    error_message = "The sealer alone gets the key, and the output names it."
  }
}
