//! Tells `pickd-zed` where the package and the SDK keep their libraries.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!(
        "cargo::rustc-link-arg-bin=pickd-zed=-Wl,-rpath,$ORIGIN/../lib/pickd:/usr/local/zed/lib"
    );
}
