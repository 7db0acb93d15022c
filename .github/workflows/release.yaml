# Publishes a tag such as v0.2.0: binaries on the GitHub release, and the image and the chart in ghcr.io.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.100"

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      # A test ties the chart's appVersion to the binary.
      - name: Check that the tag is the chart's version
        run: |
          for field in version appVersion; do
            if ! grep --quiet --fixed-strings --line-regexp "$field: ${GITHUB_REF_NAME#v}" config/chart/Chart.yaml; then
              echo "::error::$field in config/chart/Chart.yaml is not ${GITHUB_REF_NAME#v}"
              exit 1
            fi
          done
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: make test

  binary:
    strategy:
      matrix:
        include:
          - {platform: linux-amd64, runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {platform: linux-arm64, runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu, flags: -C target-feature=+crt-static}
          - {platform: darwin-amd64, runner: macos-15, target: x86_64-apple-darwin, flags: ""}
          - {platform: darwin-arm64, runner: macos-15, target: aarch64-apple-darwin, flags: ""}
    runs-on: ${{ matrix.runner }}
    env:
      PLATFORM: ${{ matrix.platform }}
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target "$TARGET"
      # It records the crates in the binary, where the SBOM and any scanner of the image find them.
      - run: cargo install --locked cargo-auditable@0.7.7
      - name: Build
        env:
          RUSTFLAGS: ${{ matrix.flags }}
        run: cargo auditable build --release --locked --target "$TARGET" --package sidecar-hpa
      - name: Pack
        run: tar -czf "sidecar-hpa-$PLATFORM.tar.gz" LICENSE -C "target/$TARGET/release" sidecar-hpa
      - uses: actions/upload-artifact@v6
        with:
          name: ${{ matrix.platform }}
          path: sidecar-hpa-*.tar.gz

  publish:
    needs: [test, binary]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # Signs as this workflow, so there is no key to keep.
      id-token: write
    env:
      REGISTRY: ghcr.io
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - uses: sigstore/cosign-installer@v4.0.0
      - uses: anchore/sbom-action/download-syft@v0
      - name: Log in
        env:
          TOKEN: ${{ github.token }}
        run: docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
      # Registries take only lower-case names.
      - name: Name the artifacts
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=$REGISTRY/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=$REGISTRY/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >> "$GITHUB_ENV"

      - name: Build and push the image
        run: |
          for arch in amd64 arm64; do
            stage=$RUNNER_TEMP/$arch
            mkdir -p "$stage/out" "$stage/src"
            tar -xzf "dist/sidecar-hpa-linux-$arch.tar.gz" -C "$stage/out" sidecar-hpa
            cp /etc/ssl/certs/ca-certificates.crt "$stage/out"
            cp LICENSE "$stage/src"
            buildah build --pull=never --platform "linux/$arch" --build-context "build=$stage" --manifest release \
              --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
              --label "org.opencontainers.image.version=$VERSION" .
          done
          buildah manifest push --all --digestfile "$RUNNER_TEMP/digest" release "docker://$IMAGE:$VERSION"
          echo "DIGEST=$(cat "$RUNNER_TEMP/digest")" >> "$GITHUB_ENV"
      - name: Write the SBOMs
        run: |
          for arch in amd64 arm64; do
            syft scan "registry:$IMAGE@$DIGEST" --platform "linux/$arch" --output "spdx-json=dist/sbom-linux-$arch.spdx.json"
          done

      - name: Package and push the chart
        run: |
          sed --in-place \
            -e "s|^  repository: .*|  repository: $IMAGE|" \
            -e "s|runbookUrl: |&$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/|" config/chart/values.yaml
          helm package config/chart --destination dist
          helm push "dist/sidecar-hpa-$VERSION.tgz" "oci://$CHARTS" 2>&1 | tee "$RUNNER_TEMP/pushed"
          echo "CHART_DIGEST=$(sed -n 's/^Digest: //p' "$RUNNER_TEMP/pushed")" >> "$GITHUB_ENV"
      - name: Write the checksums
        working-directory: dist
        run: sha256sum sidecar-hpa-* sbom-* > SHA256SUMS

      - name: Sign
        run: |
          cosign sign --yes --recursive "$IMAGE@$DIGEST"
          for sbom in dist/sbom-*; do
            cosign attest --yes --type spdxjson --predicate "$sbom" "$IMAGE@$DIGEST"
          done
          cosign sign --yes "$CHARTS/sidecar-hpa@$CHART_DIGEST"
          cosign sign-blob --yes --bundle dist/SHA256SUMS.sigstore.json dist/SHA256SUMS
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release create "$GITHUB_REF_NAME" --verify-tag dist/* \
            --notes "See [the changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)."
