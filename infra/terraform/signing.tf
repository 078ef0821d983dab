# The sealers' signing key. Only the roles that sign may use it, and it never leaves KMS.

variable "create_signing_key" {
  description = "Make the sealers' key in KMS. Set sealer.signing_key_uri to the output signing_key_uri."
  type        = bool
  default     = false
}

resource "aws_kms_key" "signing" {
  count                    = var.create_signing_key ? 1 : 0
  description              = "Signs the manifests of ${var.bucket}"
  customer_master_key_spec = "ECC_NIST_EDWARDS25519"
  key_usage                = "SIGN_VERIFY"
  tags                     = var.tags
}

resource "aws_iam_role_policy" "signing" {
  for_each = { for name, role in aws_iam_role.this : name => role if var.create_signing_key && name == "sealer" }
  name     = "sealtrail-signing"
  role     = each.value.name

  policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = ["kms:GetPublicKey", "kms:Sign"], Resource = aws_kms_key.signing[0].arn }]
  })
}

output "signing_key_uri" {
  description = "For sealer.signing_key_uri, and for `sealtrail keygen --uri`."
  value       = one([for key in aws_kms_key.signing : "awskms:///${key.arn}"])
}
