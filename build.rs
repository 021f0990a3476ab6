//! Compiles `proto/` with protox, so that the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["acl.proto", "dataplane.proto", "serverdiscovery.proto"];
    tonic_prost_build::configure()
        .build_server(false)
        // These carry tokens, which must not be printable by accident.
        .skip_debug([".hashicorp.consul.acl"])
        .compile_fds(protox::compile(files, ["proto"])?)?;
    Ok(())
}
