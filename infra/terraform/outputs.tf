output "bucket" {
  description = "For archive.bucket."
  value       = aws_s3_bucket.archive.bucket
}

output "logs_bucket" {
  description = "Holds the archive's access logs."
  value       = aws_s3_bucket.logs.bucket
}

output "role_arns" {
  description = "The roles that trusted_principals names."
  value       = { for name, role in aws_iam_role.this : name => role.arn }
}

output "policies" {
  description = "Each role's IAM policy as JSON, for roles that you make yourself."
  value       = { for name, policy in local.policies : name => jsonencode(policy) if length(policy.Statement) > 0 }
}
