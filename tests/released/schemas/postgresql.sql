CREATE TABLE computevol_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT computevol_version_pkc PRIMARY KEY (version_num)
);
CREATE TABLE IF NOT EXISTS computevol_mappings (
    id BIGSERIAL NOT NULL,
    uuid VARCHAR(64) NOT NULL,
    instance_uuid VARCHAR(64) NOT NULL,
    volume_id VARCHAR(64) NOT NULL,
    host VARCHAR(255) NOT NULL,
    goal VARCHAR(32) NOT NULL,
    state VARCHAR(32) NOT NULL,
    since TIMESTAMP WITHOUT TIME ZONE NOT NULL,
    generation BIGINT NOT NULL,
    attachment_id VARCHAR(64),
    device_name VARCHAR(255),
    disk_bus VARCHAR(32) NOT NULL,
    device_type VARCHAR(32) NOT NULL,
    serial TEXT,
    alias TEXT,
    boot_index INTEGER,
    tag TEXT,
    read_only BOOLEAN NOT NULL,
    multiattach BOOLEAN NOT NULL,
    delete_on_termination BOOLEAN NOT NULL,
    source_type VARCHAR(32) NOT NULL,
    destination_type VARCHAR(32) NOT NULL,
    snapshot_id VARCHAR(64),
    image_id VARCHAR(64),
    volume_name TEXT,
    volume_size INTEGER,
    volume_type TEXT,
    live BOOLEAN,
    unfinished BOOLEAN NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (id),
    CONSTRAINT computevol_uuid UNIQUE (uuid),
    CONSTRAINT computevol_once UNIQUE (instance_uuid, volume_id, host, live),
    CONSTRAINT computevol_name UNIQUE (instance_uuid, host, device_name, live)
);
CREATE INDEX computevol_by_host ON computevol_mappings (host, unfinished);
CREATE INDEX computevol_by_volume ON computevol_mappings (volume_id, host);
CREATE INDEX computevol_unfinished ON computevol_mappings (unfinished);
INSERT INTO computevol_version (version_num) VALUES ('0001');
