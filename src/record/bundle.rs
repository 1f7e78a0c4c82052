//! Writes a support bundle: a `.tar.gz` of diagnostics.
//!
//! Its contents are an allowlist, which excludes the dashboard's token.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use control::status::Status;
use flate2::Compression;
use flate2::write::GzEncoder;
use settings::{CalibrationFile, Settings};

use super::flight::retention::{LAST_FAULT_FILE, get_recording_directory};
use super::get_unix_time;
use super::history::History;
use super::replay::{find_newest_recording, resolve_chain};

const ROOT_DIRECTORY: &str = "pickd-bundle";
/// The archive contains camera images, so only its owner may read it.
const ARCHIVE_MODE: u32 = 0o600;
const ENTRY_MODE: u32 = 0o644;
const JOURNALCTL_ARGS: [&str; 4] =
    ["--unit=pickd", "--no-pager", "--output=short-iso-precise", "--lines=20000"];
const OS_RELEASE_FILES: [&str; 2] = ["/etc/os-release", "/etc/nv_tegra_release"];

/// An archive entry that is generated in memory.
struct GeneratedFile {
    name: &'static str,
    bytes: Vec<u8>,
}

impl GeneratedFile {
    /// Stores the error message in place of the text, because that error may be the problem to report.
    fn from_result(name: &'static str, text: anyhow::Result<String>) -> Self {
        let text = text.unwrap_or_else(|error| format!("{error:#}\n"));
        Self { name, bytes: text.into_bytes() }
    }
}

/// Creates the archive `output_path`, which must not exist, and returns the names of its entries.
pub fn write_bundle(
    output_path: &Path,
    settings_path: Option<&Path>,
    state_directory: &Path,
    daemon_status: Option<Status>,
) -> anyhow::Result<Vec<String>> {
    // The dashboard's URL contains the token.
    let status = daemon_status.map(|status| Status { dashboard: None, ..status });
    let settings = Settings::load(settings_path);
    let calibration_file = CalibrationFile::from_settings(
        settings.as_ref().unwrap_or(&Settings::default()),
        state_directory,
    );
    let generated_files = [
        GeneratedFile { name: "versions.txt", bytes: describe_versions() },
        GeneratedFile {
            name: "journal.txt",
            bytes: capture_output("journalctl", &JOURNALCTL_ARGS),
        },
        GeneratedFile { name: "status.json", bytes: serde_json::to_vec_pretty(&status)? },
        GeneratedFile::from_result(
            "all-settings.toml",
            settings.and_then(|settings| settings.to_toml()),
        ),
        GeneratedFile::from_result("history.json", summarize_history(state_directory)),
    ];
    let mut paths = Vec::from_iter(settings_path.map(Path::to_owned));
    paths.push(calibration_file.path().to_owned());
    paths.extend(select_recordings(state_directory));
    paths.retain(|path| path.exists());

    let archive = File::options()
        .write(true)
        .create_new(true)
        .mode(ARCHIVE_MODE)
        .open(output_path)
        .with_context(|| output_path.display().to_string())?;
    write_archive(archive, &generated_files, &paths)
        .inspect_err(|_| _ = std::fs::remove_file(output_path))
}

fn write_archive(
    archive: File,
    generated_files: &[GeneratedFile],
    paths: &[PathBuf],
) -> anyhow::Result<Vec<String>> {
    let mut builder = tar::Builder::new(GzEncoder::new(archive, Compression::fast()));
    let mut names = Vec::new();
    for GeneratedFile { name, bytes } in generated_files {
        append_entry(&mut builder, name, bytes.len() as u64, bytes.as_slice())?;
        names.push(name.to_string());
    }
    for path in paths {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        File::open(path)
            .and_then(|file| append_entry(&mut builder, &name, file.metadata()?.len(), file))
            .with_context(|| path.display().to_string())?;
        names.push(name.into_owned());
    }
    builder.into_inner()?.finish()?;
    Ok(names)
}

/// Truncates or zero-pads `contents` to `size_bytes`, because the daemon may be writing to the file.
fn append_entry(
    builder: &mut tar::Builder<GzEncoder<File>>,
    name: &str,
    size_bytes: u64,
    contents: impl Read,
) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_size(size_bytes);
    header.set_mode(ENTRY_MODE);
    header.set_mtime(get_unix_time().as_secs());
    let contents = contents.chain(io::repeat(0)).take(size_bytes);
    builder.append_data(&mut header, Path::new(ROOT_DIRECTORY).join(name), contents)
}

/// Returns the standard output and standard error of `program`, or the error from starting it.
fn capture_output(program: &str, args: &[&str]) -> Vec<u8> {
    match Command::new(program).args(args).output() {
        Ok(output) => [output.stdout, output.stderr].concat(),
        Err(error) => format!("{program}: {error}\n").into_bytes(),
    }
}

fn describe_versions() -> Vec<u8> {
    let pickd_version = format!(
        "pickd {} (cuda: {}, zed: {})\n",
        env!("CARGO_PKG_VERSION"),
        cfg!(feature = "cuda"),
        cfg!(feature = "zed")
    );
    let kernel_version = capture_output("uname", &["-srvm"]);
    let os_releases = OS_RELEASE_FILES.map(|path| std::fs::read(path).unwrap_or_default());
    [pickd_version.into_bytes(), kernel_version, os_releases.concat()].concat()
}

fn summarize_history(state_directory: &Path) -> anyhow::Result<String> {
    let summary = History::open_read_only(state_directory)?.summarize(None)?;
    Ok(serde_json::to_string_pretty(&summary)?)
}

/// Returns the recording of the last fault, or else the newest, with the files that its replay needs.
fn select_recordings(state_directory: &Path) -> Vec<PathBuf> {
    let last_fault = get_recording_directory(state_directory).join(LAST_FAULT_FILE);
    let selected =
        if last_fault.exists() { Some(last_fault) } else { find_newest_recording(state_directory) };
    let Some(path) = selected else { return Vec::new() };
    resolve_chain(&path).map_or(vec![path], |chain| chain.paths)
}
