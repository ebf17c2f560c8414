-- The columns of Paymenter's tables that the extension reads, and the stand-in's queue.
CREATE TABLE extensions (id INTEGER PRIMARY KEY, name, extension, enabled);
CREATE TABLE settings (id INTEGER PRIMARY KEY, settingable_type, settingable_id INT, key, value);
CREATE TABLE products (id INTEGER PRIMARY KEY, name, server_id INT, stock INT, hidden INT DEFAULT 0);
CREATE TABLE plans (id INTEGER PRIMARY KEY, product_id INT, type, billing_period INT, billing_unit);
CREATE TABLE prices (id INTEGER PRIMARY KEY, plan_id INT, currency_code, price);
CREATE TABLE config_options (id INTEGER PRIMARY KEY, product_id INT, parent_id INT, type, name, env_variable);
CREATE TABLE cart_items (id INTEGER PRIMARY KEY, cart_id INT, product_id INT, config_options, checkout_config);
CREATE TABLE services (id INTEGER PRIMARY KEY AUTOINCREMENT, user_id INT, product_id INT, status DEFAULT 'pending');
CREATE TABLE properties (id INTEGER PRIMARY KEY, service_id INT, key, value);
CREATE TABLE service_configs (id INTEGER PRIMARY KEY, of_type, of_id INT, config_option_id INT, config_value_id INT);
CREATE TABLE service_upgrades (id INTEGER PRIMARY KEY, service_id INT, product_id INT, invoice_id INT, status DEFAULT 'pending');
CREATE TABLE invoices (id INTEGER PRIMARY KEY, status DEFAULT 'pending');
CREATE TABLE invoice_items (id INTEGER PRIMARY KEY, invoice_id INT, reference_type, reference_id INT);
CREATE TABLE jobs (id INTEGER PRIMARY KEY, payload);
CREATE TABLE failed_jobs (id INTEGER PRIMARY KEY, uuid, exception);
