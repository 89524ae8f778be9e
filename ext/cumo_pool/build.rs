fn main() {
    // Defines `ruby_gte_3_3` and its kin. Ruby's own link flags are left out: they can name the folder
    // that it was installed in, and its symbols are there already when the library loads.
    rb_sys_env::RbEnv::default().print_cargo_rustc_cfg();
    // Cumo's import slots point into this library until the process ends.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
}
