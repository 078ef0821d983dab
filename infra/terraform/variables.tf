variable "bucket" {
  description = "The archive's bucket, as in archive.bucket. Its access logs go to BUCKET-logs."
  type        = string

  validation {
    condition     = can(regex("^[a-z0-9][a-z0-9.-]{1,56}[a-z0-9]$", var.bucket))
    error_message = "Use 3 to 58 lower-case letters, digits, dots and hyphens."
  }
}

variable "retain_days" {
  description = "As in archive.retain_days, from which sealers take it. Here it keeps expire_after_days safe."
  type        = number

  validation {
    condition     = var.retain_days >= 1 && var.retain_days <= 36500 && floor(var.retain_days) == var.retain_days
    error_message = "Give whole days, from 1 to 36500."
  }
}

variable "trusted_principals" {
  description = "For each role to create, the ARNs that may assume it, or a service such as ecs-tasks.amazonaws.com."
  type        = map(list(string))
  default     = {}

  validation {
    condition     = alltrue([for role in keys(var.trusted_principals) : contains(keys(jsondecode(file("${path.module}/policies.json"))), role)])
    error_message = "A key is not a role. `sealtrail permissions --help` lists them."
  }

  validation {
    condition = alltrue([
      for principals in values(var.trusted_principals) :
      length(principals) > 0 && alltrue([for name in principals : can(regex("^arn:[^*]+$|^[a-z0-9.-]+\\.amazonaws\\.com$", name))])
    ])
    error_message = "Give each role at least one ARN or service, without a wildcard."
  }
}

variable "prefix" {
  description = "As in archive.prefix."
  type        = string
  default     = ""

  validation {
    condition     = can(regex("^[A-Za-z0-9/._=-]*$", var.prefix))
    error_message = "Use letters, digits and / . _ = - only."
  }
}

variable "topic_prefix" {
  description = "As in kafka.topic_prefix. It also begins each role's name."
  type        = string
  default     = "sealtrail"

  validation {
    condition     = can(regex("^[A-Za-z0-9][A-Za-z0-9._-]{0,47}$", var.topic_prefix))
    error_message = "Use up to 48 letters, digits, dots, underscores and hyphens: a role's name takes 64."
  }
}

variable "kms_key_arn" {
  description = "Set archive.kms_key_id to it: other writes are denied. Deleting this key makes the archive unreadable, whatever its locks."
  type        = string
  default     = null

  validation {
    condition     = var.kms_key_arn == null || can(regex("^arn:[a-z-]+:kms:[a-z0-9-]+:[0-9]{12}:key/[\\w-]+$", var.kms_key_arn))
    error_message = "Give the key's ARN, not its id or an alias."
  }
}

variable "msk_cluster_arn" {
  description = "An MSK cluster that takes IAM logins. The roles get their Kafka rights on it."
  type        = string
  default     = null

  validation {
    condition     = var.msk_cluster_arn == null || can(regex("^arn:[a-z-]+:kafka:[a-z0-9-]+:[0-9]{12}:cluster/[\\w-]+/[\\w-]+$", var.msk_cluster_arn))
    error_message = "Give the cluster's ARN, arn:aws:kafka:REGION:ACCOUNT:cluster/NAME/ID."
  }
}

variable "expire_after_days" {
  description = "When sealed objects and access logs expire. By default they never do."
  type        = number
  default     = null

  validation {
    # A delete marker on an object that is still locked reads as tampering, and schemas are locked a day longer.
    condition     = coalesce(var.expire_after_days, var.retain_days + 2) >= var.retain_days + 2
    error_message = "Objects may expire no sooner than retain_days + 2."
  }
}

variable "tags" {
  description = "For the buckets and roles."
  type        = map(string)
  default     = {}
}
