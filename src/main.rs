fn main() -> std::process::ExitCode {
    catalog_sync::run()
}
