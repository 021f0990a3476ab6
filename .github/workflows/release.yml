# A tag vX.Y.Z publishes the image and the chart to this repository's own packages.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yml

  image:
    needs: test
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        # Native runners: an emulated Rust build takes many times as long.
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v6
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env: {TOKEN: "${{ github.token }}"}
      - name: Build, try and push
        env:
          ARCH: ${{ matrix.arch }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}-$ARCH"
          docker build --tag "$image" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          # The tag has to name the version that the binary has.
          test "$(docker run --rm "$image" --version)" = "catalog-sync ${GITHUB_REF_NAME#v}"
          # Started the way consul-k8s's chart starts it.
          docker run --rm --read-only --user 100 --cap-drop ALL --entrypoint /bin/sh "$image" \
            -ec 'exec consul-k8s-control-plane sync-catalog -help'
          docker push "$image"

  publish:
    needs: image
    permissions:
      contents: read
      packages: write
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env: {TOKEN: "${{ github.token }}"}
      # The runner has Helm, which uses Docker's login.
      - name: Join the images, and publish a chart that defaults to the result
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$version"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          sed -i "s|^  image: null$|  image: $image|" deploy/helm/catalog-sync/values.yaml
          helm template deploy/helm/catalog-sync | grep -F "$image"
          helm package deploy/helm/catalog-sync --version "$version" --app-version "$version"
          helm push "catalog-sync-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
