# An environment that serves every language of the image built from the Dockerfile beside this file.
id: 1
name: All languages
image: registry.example/tidepool-languages:1
languages: ["*"]
prewarmingPoolSize: 2
cpuLimit: 100
# Compilers get all of this. A run gives its cases less with its own memoryLimit.
memoryLimit: 1024
networkAccess: false
exposedPorts: []
