//! Builds the Debian packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};

use crate::process::{
    capture_stdout, create_cargo_command, get_repository_path, run_cargo, run_command,
};

/// The glibc of JetPack 6.
const MAX_ARM64_GLIBC: GlibcVersion = GlibcVersion { major: 2, minor: 35 };
const ARM64_TARGET: &str = "aarch64-unknown-linux-gnu";
const ARM64_TOOL_PREFIX: &str = "aarch64-linux-gnu-";
const BUILD_ARGUMENTS: &str = "build --locked --release --package pickd";
const PROGRAMS: [&str; 2] = ["pickd", "pickctl"];
/// Each source in the repository, and its destination in the package.
const INSTALLED_FILES: [(&str, &str); 10] = [
    ("deploy/pickd.service", "lib/systemd/system/pickd.service"),
    ("deploy/70-pickd.rules", "lib/udev/rules.d/70-pickd.rules"),
    ("deploy/69-pickd-ports.rules", "etc/udev/rules.d/69-pickd-ports.rules"),
    ("deploy/pickd.toml", "etc/pickd/pickd.toml"),
    ("deploy/debian", "DEBIAN"),
    ("docs", "usr/share/doc/pickd/docs"),
    ("config", "usr/share/doc/pickd/config"),
    ("README.md", "usr/share/doc/pickd/README.md"),
    ("crates/detector/model/README.md", "usr/share/doc/pickd/crates/detector/model/README.md"),
    ("LICENSE-MIT", "usr/share/doc/pickd/copyright"),
];
/// Each completion script of `pickctl manual`, and its destination. `NAME` is the program's name.
const COMPLETION_FILES: [(&str, &str); 3] = [
    ("NAME.bash", "usr/share/bash-completion/completions/NAME"),
    ("_NAME", "usr/share/zsh/vendor-completions/_NAME"),
    ("NAME.fish", "usr/share/fish/vendor_completions.d/NAME.fish"),
];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    fn to_debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct GlibcVersion {
    major: u32,
    minor: u32,
}

impl std::fmt::Display for GlibcVersion {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Build only for this architecture [default: the host's, and arm64]
    #[arg(long = "arch", value_name = "ARCH")]
    architecture: Option<Architecture>,
    /// Build the full package for this machine, with CUDA and the ZED driver
    #[arg(long, conflicts_with = "architecture")]
    jetson: bool,
    /// Another Rust installation for the arm64 build, if rustup cannot add that target
    #[arg(long, value_name = "DIR")]
    toolchain: Option<PathBuf>,
    /// Then run each package's programs outside the checkout, the arm64 ones under qemu-user
    #[arg(long, conflicts_with_all = ["architecture", "jetson"])]
    test: bool,
}

/// The compiled programs for one package.
struct PackageBuild {
    architecture: Architecture,
    binary_directory: PathBuf,
    /// The prefix of `strip` and `objdump`; empty for the host.
    tool_prefix: &'static str,
    has_cuda_and_zed: bool,
}

/// Builds the packages that `args` selects in `target/packages`.
pub fn build_packages(args: &Args) -> anyhow::Result<()> {
    let is_selected = |architecture| args.architecture.is_none_or(|only| only == architecture);
    let is_amd64_host = Architecture::HOST == Architecture::Amd64;
    ensure!(
        is_amd64_host || args.architecture != Some(Architecture::Amd64),
        "--arch amd64 needs an amd64 host"
    );
    let host_build = compile_for_host(args.jetson)?;
    let output_directory = get_repository_path("target/packages");
    _ = fs::remove_dir_all(&output_directory);
    let pickctl = host_build.binary_directory.join("pickctl");
    run_command(Command::new(pickctl).arg("manual").arg(&output_directory))?;

    if is_selected(Architecture::HOST) {
        assemble_package(&host_build, &output_directory)?;
    }
    if is_amd64_host && !args.jetson && is_selected(Architecture::Arm64) {
        assemble_package(&cross_compile_for_arm64(args.toolchain.as_deref())?, &output_directory)?;
    }
    if args.test {
        run_cargo(
            "test --locked --release --test integration -- --ignored --nocapture packages::",
        )?;
    }
    Ok(())
}

fn compile_for_host(has_cuda_and_zed: bool) -> anyhow::Result<PackageBuild> {
    let mut command = create_cargo_command(BUILD_ARGUMENTS);
    if has_cuda_and_zed {
        let search_path = format!("{}:/usr/local/cuda/bin", std::env::var("PATH")?);
        command.args(["--features", "cuda,zed"]).env("PATH", search_path);
    }
    run_command(&mut command)?;
    Ok(PackageBuild {
        architecture: Architecture::HOST,
        binary_directory: get_repository_path("target/release"),
        tool_prefix: "",
        has_cuda_and_zed,
    })
}

fn cross_compile_for_arm64(toolchain: Option<&Path>) -> anyhow::Result<PackageBuild> {
    let cargo = toolchain.map_or(env!("CARGO").into(), |toolchain| toolchain.join("bin/cargo"));
    let mut command = Command::new(cargo);
    command.args(BUILD_ARGUMENTS.split(' ')).current_dir(get_repository_path(""));
    command.args(["--target", ARM64_TARGET, "--target-dir", "target/arm64"]);
    if let Some(toolchain) = toolchain {
        command.arg("--ignore-rust-version").env("RUSTC", toolchain.join("bin/rustc"));
    }
    command.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", format!("{ARM64_TOOL_PREFIX}gcc"));
    run_command(&mut command).with_context(|| {
        format!(
            "the arm64 build needs `rustup target add {ARM64_TARGET}` and gcc-aarch64-linux-gnu"
        )
    })?;
    Ok(PackageBuild {
        architecture: Architecture::Arm64,
        binary_directory: get_repository_path(&format!("target/arm64/{ARM64_TARGET}/release")),
        tool_prefix: ARM64_TOOL_PREFIX,
        has_cuda_and_zed: false,
    })
}

/// Stages the files of `build`, and runs `dpkg-deb`. `output_directory` must already contain the output
/// of `pickctl manual`.
fn assemble_package(build: &PackageBuild, output_directory: &Path) -> anyhow::Result<()> {
    let staging_directory = output_directory.join(build.architecture.to_debian_name());
    for (source, destination) in INSTALLED_FILES {
        copy_recursively(&get_repository_path(source), &staging_directory.join(destination))?;
    }
    install_manual(output_directory, &staging_directory)?;
    let required_glibc = install_programs(build, &staging_directory)?;
    ensure!(
        build.architecture == Architecture::Amd64 || required_glibc <= MAX_ARM64_GLIBC,
        "the programs need glibc {required_glibc}, but JetPack 6 has {MAX_ARM64_GLIBC}; \
         build on an older system"
    );
    if build.has_cuda_and_zed {
        install_zed_wrapper(&build.binary_directory, &staging_directory)?;
    }
    fill_control_template(build, required_glibc, &staging_directory)?;
    run_command(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&staging_directory))?;
    let mut dpkg_deb = Command::new("dpkg-deb");
    dpkg_deb.args(["--root-owner-group", "-Zxz", "-z3", "--build"]);
    run_command(dpkg_deb.arg(&staging_directory).arg(output_directory))
}

/// Installs the man pages and the completion scripts.
fn install_manual(manual_directory: &Path, staging_directory: &Path) -> anyhow::Result<()> {
    copy_recursively(&manual_directory.join("man"), &staging_directory.join("usr/share/man/man1"))?;
    run_command(Command::new("gzip").arg("-9nr").arg(staging_directory.join("usr/share/man")))?;
    for program in PROGRAMS {
        for (source, destination) in COMPLETION_FILES {
            copy_recursively(
                &manual_directory.join("completions").join(source.replace("NAME", program)),
                &staging_directory.join(destination.replace("NAME", program)),
            )?;
        }
    }
    Ok(())
}

/// Installs and strips the programs. Returns the glibc version that they require.
fn install_programs(
    build: &PackageBuild,
    staging_directory: &Path,
) -> anyhow::Result<GlibcVersion> {
    let mut required_glibc = GlibcVersion::default();
    for program in PROGRAMS.into_iter().chain(build.has_cuda_and_zed.then_some("pickd-zed")) {
        let destination = staging_directory.join("usr/bin").join(program);
        copy_recursively(&build.binary_directory.join(program), &destination)?;
        run_command(Command::new(format!("{}strip", build.tool_prefix)).arg(&destination))?;
        required_glibc = required_glibc.max(read_required_glibc(&destination, build.tool_prefix)?);
    }
    Ok(required_glibc)
}

/// The highest glibc version among the dynamic symbols of `program`.
fn read_required_glibc(program: &Path, tool_prefix: &str) -> anyhow::Result<GlibcVersion> {
    let mut objdump = Command::new(format!("{tool_prefix}objdump"));
    let symbols = capture_stdout(objdump.arg("-T").arg(program))?;
    let versions = symbols.split("GLIBC_").skip(1).filter_map(|suffix| {
        let mut numbers = suffix.split(|character: char| !character.is_ascii_digit());
        let major = numbers.next()?.parse().ok()?;
        let minor = numbers.next()?.parse().ok()?;
        Some(GlibcVersion { major, minor })
    });
    versions.max().with_context(|| format!("{} has no glibc symbol", program.display()))
}

/// Installs the SDK's C wrapper, which the SDK does not ship: the one that `zed-sdk-sys` built, or else
/// the system's.
fn install_zed_wrapper(binary_directory: &Path, staging_directory: &Path) -> anyhow::Result<()> {
    const SDK_LIBRARY: &str = "/usr/local/zed/lib/libsl_zed.so";
    const SYSTEM_WRAPPER: &str = "/usr/local/zed/lib/libsl_zed_c.so";
    ensure!(Path::new(SDK_LIBRARY).exists(), "{SDK_LIBRARY} is missing; install the ZED SDK");
    let mut find = Command::new("find");
    find.arg(binary_directory.join("build")).args(["-path", "*/zed-sdk-sys-*/libsl_zed_c.so"]);
    let built_wrappers = capture_stdout(&mut find)?;
    let wrapper = built_wrappers.lines().next().unwrap_or(SYSTEM_WRAPPER);
    let source = fs::canonicalize(wrapper).with_context(|| format!("cannot resolve {wrapper}"))?;
    copy_recursively(&source, &staging_directory.join("usr/lib/pickd/libsl_zed_c.so"))
}

/// Replaces the placeholders in `DEBIAN/control`.
fn fill_control_template(
    build: &PackageBuild,
    required_glibc: GlibcVersion,
    staging_directory: &Path,
) -> anyhow::Result<()> {
    let disk_usage = capture_stdout(Command::new("du").arg("-sk").arg(staging_directory))?;
    let maintainer = std::env::var("DEBEMAIL").unwrap_or("The pickd project".into());
    let preposition = if build.has_cuda_and_zed { "with" } else { "without" };
    let control_path = staging_directory.join("DEBIAN/control");
    let control = fs::read_to_string(&control_path)?
        .replace("@VERSION@", env!("CARGO_PKG_VERSION"))
        .replace("@ARCH@", build.architecture.to_debian_name())
        .replace("@MAINTAINER@", &maintainer)
        .replace("@KILOBYTES@", disk_usage.split('\t').next().unwrap_or_default())
        .replace("@GLIBC@", &required_glibc.to_string())
        .replace("@FEATURES@", &format!("This build is {preposition} CUDA and the ZED driver."));
    Ok(fs::write(&control_path, control)?)
}

fn copy_recursively(source: &Path, destination: &Path) -> anyhow::Result<()> {
    if let Some(parent) = destination.parent() {
        fs::create_dir_all(parent)?;
    }
    run_command(Command::new("cp").arg("-rT").args([source, destination]))
}
