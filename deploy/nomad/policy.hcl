# All that Tidepool's token needs. Put the name of your namespace in place of "tidepool".
#   nomad acl policy apply tidepool policy.hcl
#   nomad acl token create -name tidepool -policy tidepool
namespace "tidepool" {
  capabilities = ["list-jobs", "read-job", "submit-job", "alloc-exec"]

  # The lock that lets a second server stand by.
  variables {
    path "tidepool/leader" {
      capabilities = ["read", "write"]
    }
  }
}

# The nodes' addresses, for exec channels that bypass the servers, and whether a node drains.
node {
  policy = "read"
}

# Add a rule like this for each host volume that an environment's `mounts` may name:
#   host_volume "course-data" {
#     capabilities = ["mount-readonly"]
#   }
