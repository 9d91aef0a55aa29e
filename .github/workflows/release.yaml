name: Release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  check:
    uses: ./.github/workflows/ci.yaml
  build:
    needs: check
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - name: Build and push the image, and take the binary from it
        run: |
          version="${GITHUB_REF_NAME#v}"
          image="ghcr.io/${GITHUB_REPOSITORY,,}:$version-$ARCH"
          docker build --tag "$image" .
          test "$(docker run --rm "$image" --version)" = "berth $version"
          docker push "$image"
          docker cp "$(docker create "$image"):/berth" berth
          tar -czf "berth-$version-linux-$ARCH.tar.gz" berth LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: berth-*.tar.gz
  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Join the images, and publish the binaries with a manifest and a chart that name them
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          repository="ghcr.io/${GITHUB_REPOSITORY,,}"
          image="$repository:${GITHUB_REF_NAME#v}"
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          kubectl kustomize manifests | sed "s|image: berth:|image: $repository:|" > dist/berth.yaml
          sed -i "s|repository: berth|repository: $repository|" manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          (cd dist && sha256sum -- * > SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --generate-notes --verify-tag
