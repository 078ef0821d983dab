terraform {
  required_version = ">= 1.9" # a variable's validation reads another variable

  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = "~> 6.0"
    }
  }
}
