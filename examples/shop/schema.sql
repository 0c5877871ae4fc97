create table if not exists products (
    id    bigint primary key,
    name  text not null,
    cents bigint not null check (cents > 0),
    stock bigint not null check (stock >= 0)
);

insert into products
values (1, 'teapot', 2400, 10), (2, 'kettle', 3900, 5), (3, 'samovar', 18000, 0)
on conflict do nothing;
