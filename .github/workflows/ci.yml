name: ci

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: dtolnay/rust-toolchain@master
        with: {toolchain: "1.95", components: "clippy, rustfmt"}
      - uses: Swatinem/rust-cache@v2.9.2
      # scripts/test-netns needs a user namespace, which Ubuntu restricts.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # .ci/run installs an old Consul, in front of which stand-ins supply the newer rules.
  current-consul:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: dtolnay/rust-toolchain@master
        with: {toolchain: "1.95"}
      - uses: Swatinem/rust-cache@v2.9.2
      - name: Download HashiCorp's current release
        working-directory: ${{ runner.temp }}
        shell: bash
        run: |
          version=$(curl -fsS 'https://api.releases.hashicorp.com/v1/releases/consul/latest?license_class=oss' | jq -er .version)
          for file in linux_amd64.zip SHA256SUMS; do
            curl -fsSO "https://releases.hashicorp.com/consul/$version/consul_${version}_$file"
          done
          sha256sum --check --ignore-missing "consul_${version}_SHA256SUMS"
          unzip -q "consul_${version}_linux_amd64.zip" consul
          ./consul version
          echo "CONSUL_BIN=$PWD/consul" >>"$GITHUB_ENV"
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: sudo apt-get update --quiet
      - run: sudo apt-get install --quiet --yes --no-install-recommends nftables iproute2 bubblewrap buildah busybox-static
      - run: scripts/test
      - run: scripts/test-netns
